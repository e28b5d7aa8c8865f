"""ddlp_sfda"""
