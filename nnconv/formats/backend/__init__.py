"""What every target format shares: the loop that lowers, decompositions, names and staging."""
