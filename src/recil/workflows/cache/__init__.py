"""`recil cache`: shows and empties the decoded photos that all runs share."""
