package codec

// Values counts the msgpack values in data, containers and their contents alike, without decoding any.
// It stops at the first that is cut off.
func Values(data []byte) (n int) {
	for ; len(data) > 0; n++ {
		fixed, lengthBytes := layout(data[0])
		if 1+lengthBytes > len(data) {
			break
		}
		var length uint64
		for _, b := range data[1 : 1+lengthBytes] {
			length = length<<8 | uint64(b)
		}
		size := uint64(1+lengthBytes+fixed) + length
		if size > uint64(len(data)) {
			break
		}
		data = data[size:]
	}
	return n
}

// layout says what follows a type byte: a fixed number of bytes, and a length of so many bytes that counts more.
func layout(b byte) (fixed, lengthBytes int) {
	switch {
	case b >= 0xa0 && b <= 0xbf: // short string
		return int(b & 0x1f), 0
	case b >= 0xc4 && b <= 0xc6: // binary
		return 0, 1 << (b - 0xc4)
	case b >= 0xc7 && b <= 0xc9: // extension
		return 1, 1 << (b - 0xc7)
	case b >= 0xca && b <= 0xd3: // float, unsigned and signed numbers
		return 1 << (b & 3), 0
	case b >= 0xd4 && b <= 0xd8: // short extension
		return 1 + 1<<(b-0xd4), 0
	case b >= 0xd9 && b <= 0xdb: // string
		return 0, 1 << (b - 0xd9)
	case b >= 0xdc && b <= 0xdf: // the header of an array or a map
		return 2 << (b & 1), 0
	}
	return 0, 0
}
