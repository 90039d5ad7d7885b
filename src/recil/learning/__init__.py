"""The terms in which a method describes a task: phases, steps, losses, exemplars."""
