"""After the run: joining and comparing runs, drafting policies, and packing evidence for a vendor."""
