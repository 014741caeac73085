"""The dataset types, and the steps that turn users' files into a split and scaled dataset."""
