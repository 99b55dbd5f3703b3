"""Records run-time loops and branches, and takes the names that they change across their edges."""
