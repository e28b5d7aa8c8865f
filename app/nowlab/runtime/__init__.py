"""What a process needs of its machine: memory, threads, pipes, ports, folders and a log."""
