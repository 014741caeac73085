"""The reproduction targets that only plan. They time the planners, so they run in this process and store no runs."""
