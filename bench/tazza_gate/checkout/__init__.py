"""Makes the two things that are compared: a commit's files, built, with an interpreter that loads them."""
