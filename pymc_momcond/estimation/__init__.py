"""The maximum of the moment likelihood, and what can be said of it without sampling."""
