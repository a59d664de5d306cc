"""What every source format shares: the table of rules and the lifter that applies it."""
