"""`recil study`: the paper's kinds of experiment on any photos, beside its findings."""
