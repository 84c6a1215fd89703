"""What afterwit adds to the papers, a file for each. lists.py says which are on, in what order."""
