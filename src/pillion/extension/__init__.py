"""The API that extensions are written against, and the dispatch that every host shares.

A tool call passes through these modules, in this order:

    api            `@ext.tool` registers a function,
    function_tool  whose signature makes an operation and so a `tool.Tool`.
    runtime        A `host` asks it to `guard` the model's call, and then to `execute` it.
    guards         They judge the call, and may edit it.
    tool_run       It takes a turn on the `lane`, a key and an `approval`, and calls the pipeline
                   (`operations.registry`), which runs the function with its `context`.
    projection     The output becomes the model's text and the record that `presentation` draws.
"""
