"""What every part of the language needs while a kernel is recorded: the builder, and the user's line."""
