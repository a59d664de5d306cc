"""From core ops to Barracuda's own layers."""
