"""Sees what a kernel's body reads from outside its arguments. Each read is guarded, immutable, or an error.

An object is *outside* if it was there before the body ran: a constant argument, a class, a module, or whatever a read
of another outside object gave. Rewritten code reports each attribute, item and call, and just that read is guarded.
What is handed to other code, such as a library's, is guarded as a whole.
"""
