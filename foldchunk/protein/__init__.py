"""This folder says what a job, its features and a prediction are. It reads no user's file."""
