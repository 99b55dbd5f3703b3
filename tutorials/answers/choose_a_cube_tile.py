"""Tiles of 256 columns make six tasks, so 18 of the 24 cube cores are idle. Tiles of 64 give each core one."""

m, n = 64, 64
