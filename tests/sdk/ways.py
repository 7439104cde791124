"""Ways to call a model. Each takes an HTTP client and a server's address, and returns the text."""

import os

import pytest

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
WAYS = {}

_needs_frameworks = pytest.mark.skipif(
    not os.getenv("SEQLANE_FRAMEWORKS"), reason="`make test-frameworks` runs it"
)


def way(dialect, *marks):
    def register(call):
        call.dialect = dialect
        WAYS[call.__name__] = pytest.param(call, id=call.__name__, marks=marks)
        return call

    return register


def openai_client(http, server, **options):
    options = {"base_url": server.base_url, "api_key": "dummy", "max_retries": 0} | options
    return pytest.importorskip("openai").AsyncOpenAI(http_client=http, **options)


def anthropic_client(http, server):
    options = {"base_url": f"http://{server.address}", "api_key": "dummy", "max_retries": 0}
    return pytest.importorskip("anthropic").AsyncAnthropic(http_client=http, **options)


@way("chat")
async def openai_chat_plain(http, server):
    answer = await openai_client(http, server).chat.completions.create(**ASK)
    return answer.choices[0].message.content


@way("chat")
async def openai_chat_events(http, server):
    events = await openai_client(http, server).chat.completions.create(**ASK, stream=True)
    return "".join([each.choices[0].delta.content or "" async for each in events])


@way("chat")
async def openai_chat_helper(http, server):
    async with openai_client(http, server).chat.completions.stream(**ASK) as stream:
        return (await stream.get_final_completion()).choices[0].message.content


@way("responses")
async def openai_responses_plain(http, server):
    return (await openai_client(http, server).responses.create(model="m", input="hi")).output_text


@way("responses")
async def openai_responses_events(http, server):
    events = await openai_client(http, server).responses.create(model="m", input="hi", stream=True)
    return "".join([each.delta async for each in events if each.type.endswith("text.delta")])


@way("responses")
async def openai_responses_helper(http, server):
    async with openai_client(http, server).responses.stream(model="m", input="hi") as stream:
        return (await stream.get_final_response()).output_text


@way("messages")
async def anthropic_plain(http, server):
    answer = await anthropic_client(http, server).messages.create(**ASK, max_tokens=9)
    return answer.content[0].text


@way("messages")
async def anthropic_events(http, server):
    events = await anthropic_client(http, server).messages.create(**ASK, max_tokens=9, stream=True)
    return "".join([each.delta.text async for each in events if each.type == "content_block_delta"])


@way("messages")
async def anthropic_helper(http, server):
    async with anthropic_client(http, server).messages.stream(**ASK, max_tokens=9) as stream:
        return await stream.get_final_text()


def _pydantic_agent(dialect, http, server):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    if dialect == "messages":
        client = anthropic_client(http, server)
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))
    else:
        client = openai_client(http, server)
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIChatModel if dialect == "chat" else OpenAIResponsesModel
        model = kind("m", provider=OpenAIProvider(openai_client=client))
    return pydantic_ai.Agent(model)


async def _pydantic_stream(dialect, http, server):
    async with _pydantic_agent(dialect, http, server).run_stream("hi") as result:
        return await result.get_output()


@way("chat")
async def pydantic_ai_plain(http, server):
    return (await _pydantic_agent("chat", http, server).run("hi")).output


@way("chat")
async def pydantic_ai_chat(http, server):
    return await _pydantic_stream("chat", http, server)


@way("responses")
async def pydantic_ai_responses(http, server):
    return await _pydantic_stream("responses", http, server)


@way("messages")
async def pydantic_ai_messages(http, server):
    return await _pydantic_stream("messages", http, server)


async def _agents_stream(model_class, http, server):
    import agents

    agents.set_trace_processors([])
    model = getattr(agents, model_class)("m", openai_client(http, server))
    config = agents.RunConfig(tracing_disabled=True)
    result = agents.Runner.run_streamed(agents.Agent("a", model=model), "hi", run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


@way("chat", _needs_frameworks)
async def openai_agents_chat(http, server):
    return await _agents_stream("OpenAIChatCompletionsModel", http, server)


@way("responses", _needs_frameworks)
async def openai_agents_responses(http, server):
    return await _agents_stream("OpenAIResponsesModel", http, server)


async def _langgraph_stream(http, server, **options):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    options |= {"base_url": server.base_url, "api_key": "dummy", "max_retries": 0}
    model = ChatOpenAI(model="m", http_async_client=http, **options)

    async def answer(state):
        return {"messages": await model.ainvoke(state["messages"])}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
    pieces = graph.astream({"messages": ASK["messages"]}, stream_mode="messages")
    return "".join([piece.text async for piece, _ in pieces])


@way("chat", _needs_frameworks)
async def langgraph_chat(http, server):
    return await _langgraph_stream(http, server)


@way("responses", _needs_frameworks)
async def langgraph_responses(http, server):
    return await _langgraph_stream(http, server, use_responses_api=True)
