"""Accept or reject a GPU server or cluster, with evidence."""
