"""State in a file that the processes of one host map."""
