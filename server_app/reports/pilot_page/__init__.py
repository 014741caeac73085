"""The pilot's page of a mission on real ground. Its drawings are inline SVG, so it needs no Matplotlib."""
