"""Runs many jobs from one command, as a grid or a search, through a Hydra launcher.

The command's process parses the arguments (`request`), composes each job's config (`composer`) and assigns its
directory (`job_directories`). `runner` submits the unfinished jobs through `launcher_client` to a file-based queue
(`job_queue`). A subprocess (`launcher_process`) reads the queue and calls the launcher. Each launcher worker (`worker`)
reuses one subprocess (`job_process`) for its jobs, so a crash fails only one job and imports happen once per worker.
"""
