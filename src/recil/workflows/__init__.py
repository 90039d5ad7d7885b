"""The features built on runs. Each folder has all of one: settings, logic, figures and output."""
