"""Turn facts about an environment, a closure or a bundle into findings."""
