"""What every source format shares: the table of rules and the loop that lifts with it."""
