"""lwpls"""
