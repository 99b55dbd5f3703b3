"""The Toolkit: reads what a run wrote, and shows it as a page or a table."""
