package traffic

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// encoder appends protobuf. Every nested length takes four bytes, so that it can be filled in afterwards.
type encoder []byte

const (
	spanAttributes     = 9
	resourceAttributes = 1
)

func (e *encoder) open(field protowire.Number) int {
	*e = append(protowire.AppendTag(*e, field, protowire.BytesType), 0, 0, 0, 0)
	return len(*e)
}

func (e *encoder) close(start int) {
	n := uint32(len(*e) - start) //nolint:gosec // A request is under 256 MiB.
	binary.LittleEndian.PutUint32((*e)[start-4:], 0x808080|n&0x7f|n>>7&0x7f<<8|n>>14&0x7f<<16|n>>21<<24)
}

func (e *encoder) bytes(field protowire.Number, value []byte) {
	*e = protowire.AppendBytes(protowire.AppendTag(*e, field, protowire.BytesType), value)
}

func (e *encoder) fixed(field protowire.Number, value uint64) {
	*e = protowire.AppendFixed64(protowire.AppendTag(*e, field, protowire.Fixed64Type), value)
}

// attribute writes a key, and leaves the fields of its value to write.
func (e *encoder) attribute(field protowire.Number, key string, write func()) {
	pair := e.open(field)
	e.bytes(1, []byte(key))
	value := e.open(2)
	write()
	e.close(value)
	e.close(pair)
}

// joined writes a span's attribute whose text is in parts.
func (e *encoder) joined(key, before string, middle []byte, after string) {
	e.attribute(spanAttributes, key, func() {
		text := e.open(1)
		*e = append(append(append(*e, before...), middle...), after...)
		e.close(text)
	})
}

func (e *encoder) text(key, value string) { e.joined(key, value, nil, "") }

func (e *encoder) number(key string, value int) {
	e.attribute(spanAttributes, key, func() {
		*e = protowire.AppendVarint(protowire.AppendTag(*e, 3, protowire.VarintType), uint64(value)) //nolint:gosec // It is a count.
	})
}
