"""From stored runs to a decision. Nothing here trains, prints or writes."""
