package message

// shapes lists every known shape. The first to recognise an object reads it, so the general chat
// shape comes last.
func shapes() []shape {
	return []shape{
		{part: genAIPart},
		{document: langChainDocument},
		{document: openAIDocument, part: openAIPart, tools: openAITool},
		{document: responsesDocument},
		{part: anthropicPart},
		{document: geminiDocument, part: geminiPart, tools: geminiTools},
		{document: vercelDocument, part: vercelPart},
		{document: genkitDocument, part: genkitPart},
		{document: bedrockDocument, part: bedrockPart, tools: bedrockTool},
		{document: haystackDocument, part: haystackPart, tools: haystackTool},
		{document: chatDocument, part: chatPart, tools: chatTool},
	}
}
