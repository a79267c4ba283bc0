"""The wire protocol and its client. Internal."""
