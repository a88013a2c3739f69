"""The places where a judge can run, behind one small interface."""
