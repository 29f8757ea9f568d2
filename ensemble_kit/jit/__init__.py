"""Compiled code and threads: the compile decorators, vector types, and thread pools."""
