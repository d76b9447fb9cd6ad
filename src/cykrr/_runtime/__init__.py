"""What a call may use of the machine: threads, memory, instruction set, files and the terminal."""
