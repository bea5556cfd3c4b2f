package message

// shapes lists every known shape. The first to recognise an object reads it, so the general chat
// shape comes last.
func shapes() []shape {
	return []shape{
		{part: genAIPart},
		{document: openAIDocument, part: openAIPart, tools: openAITool},
		{document: chatDocument, part: chatPart, tools: chatTool},
	}
}
