"""The ServerApp: the run config, the training loop, the output directory and its reports."""
