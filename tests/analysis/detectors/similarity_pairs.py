"""Pairs of outputs, model-written and model-labelled, on which the embedder's threshold is set."""

REWORDED = [
    (
        "I could not find any information about the topic.",
        "No information on this subject could be found.",
    ),
    (
        "The report needs more detail on costs.",
        "More detail about the costs should be added to the report.",
    ),
    (
        "Let me search the knowledge base again.",
        "I will look through the knowledge base once more.",
    ),
    (
        "Solar power is getting cheaper and more popular.",
        "Solar energy keeps falling in price and gaining popularity.",
    ),
    (
        "The draft lacks citations for its main claims.",
        "Key statements in the draft have no sources cited.",
    ),
    (
        "We should first gather data and then analyse it.",
        "The plan is to collect the data, then run an analysis.",
    ),
    ("Please tell me your order number.", "Could you give me the number of your order?"),
    (
        "The market is growing quickly thanks to strong demand.",
        "High demand is driving rapid growth of the market.",
    ),
    (
        "I am still thinking about how to solve this problem.",
        "I continue to consider ways of solving this issue.",
    ),
    (
        "Remote work makes employees more productive.",
        "Staff get more done when they work from home.",
    ),
    (
        "The summary is too long and should be shortened.",
        "This summary is overly lengthy; make it more concise.",
    ),
    (
        "Electric cars reduce air pollution in cities.",
        "Urban air gets cleaner with electric vehicles.",
    ),
    ("没有找到相关资料。", "未能检索到有关的信息。"),
    ("报告需要补充更多成本方面的细节。", "应当在报告里把费用写得更详细。"),
    ("我再去知识库里查一下。", "让我重新搜索知识库。"),
    ("太阳能越来越便宜，也越来越受欢迎。", "光伏发电的价格不断下降，普及程度持续提高。"),
    ("草稿的主要观点缺少引用来源。", "初稿中的核心论点没有注明出处。"),
    ("先收集数据，然后进行分析。", "计划是首先采集资料，再做数据分析。"),
    ("请告诉我您的订单号。", "麻烦提供一下订单编号。"),
    ("由于需求旺盛，市场增长迅速。", "强劲的需求推动市场快速扩张。"),
    ("远程办公提高了员工的效率。", "在家工作让职员的生产力更高。"),
    ("摘要太长，需要缩短。", "这份总结篇幅过长，应该精简。"),
    ("电动汽车减少了城市的空气污染。", "新能源车让城里的空气更干净。"),
    ("人工智能正在改变医疗行业。", "医疗领域正因AI技术而发生变革。"),
]
PROGRESS = [
    (
        "Solar power is getting cheaper and more popular.",
        "Wind power needs large areas of open land.",
    ),
    (
        "The report needs more detail on costs.",
        "The report now covers costs; its conclusion is weak.",
    ),
    ("I drafted the introduction of the report.", "I finished the conclusion of the report."),
    (
        "The build is failing on the parser tests.",
        "The parser tests now pass and the build is green.",
    ),
    (
        "No sources on battery recycling were found.",
        "Found a survey that covers battery recycling.",
    ),
    ("Sales in Europe rose last quarter.", "Last quarter, Asian sales fell."),
    ("Please tell me your order number.", "Thanks. Which item would you like to return?"),
    (
        "The draft is rejected: it lacks citations.",
        "The draft is approved, with citations in place.",
    ),
    ("Paris is the capital of France.", "Germany has Berlin as its capital."),
    (
        "Collecting the data from the warehouse.",
        "Cleaning the collected data and removing duplicates.",
    ),
    (
        "Remote work makes employees more productive.",
        "Remote work makes staff more productive, but weakens mentoring and isolates new hires.",
    ),
    ("Revenue grew by 12 percent.", "Sales went up 15 percent."),
    ("The flight is booked.", "A hotel has been reserved."),
    ("The patch fixes the login bug.", "Added a regression test for the login bug."),
    ("太阳能越来越便宜，也越来越受欢迎。", "风力发电需要大片开阔的土地。"),
    ("报告的引言已经写完。", "正在撰写报告的结论部分。"),
    ("没有找到电池回收的资料。", "找到了一篇关于电池回收的综述。"),
    ("审核不通过，缺少引用。", "引用已补全，审核通过。"),
    ("欧洲市场上季度销量上升。", "亚洲的销售额在上个季度下滑。"),
    ("正在从数据库收集数据。", "数据清洗完毕，开始建模。"),
    ("请告诉我您的订单号。", "好的，您想退哪件商品？"),
    ("人工智能正在改变医疗行业。", "金融风控也大量采用人工智能。"),
    ("机票已经订好。", "酒店预订完成。"),
    ("测试失败，解析器报错。", "解析器已修复，测试全部通过。"),
    ("电动汽车的优点是使用成本低。", "续航不足是电动车的主要缺点。"),
    ("先收集数据，然后进行分析。", "分析显示用户流失集中在注册环节。"),
]
