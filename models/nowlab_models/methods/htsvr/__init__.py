"""htsvr"""
