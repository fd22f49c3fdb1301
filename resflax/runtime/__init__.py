"""Devices, hosts, signals, memory, messages and the cache folder."""
