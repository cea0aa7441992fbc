"""The server's process apart from HTTP: its settings, data, threads, logs, metrics and maintenance."""
