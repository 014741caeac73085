"""Tables and figures that summarise a plan."""
