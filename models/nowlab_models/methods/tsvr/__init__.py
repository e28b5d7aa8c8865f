"""tsvr"""
