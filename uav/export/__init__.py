"""Export of a plan on real ground as mission files for PX4 and ArduPilot. `result.MissionExport` is the entry point."""
