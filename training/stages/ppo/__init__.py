"""`ppo`. stage.py has its loop, and the other modules each have a part that the loop calls."""
