"""The pieces of the debugger's page. jitscope_widgets/debugger.py puts them together."""
