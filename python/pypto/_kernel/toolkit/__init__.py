"""The files and the page that the Toolkit shows."""
