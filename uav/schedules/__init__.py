"""The two schedules of a mission, sequential and continuous: the evaluation of a plan and its mission clock."""
