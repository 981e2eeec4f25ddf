package checks

import (
	"net"
	"unsafe"

	"golang.org/x/sys/windows"
)

// reportRefusals makes a read fail after ICMP "port unreachable". Go turns
// that off for every UDP socket on Windows.
func reportRefusals(conn *net.UDPConn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		on, returned := uint32(1), uint32(0)
		_ = windows.WSAIoctl(windows.Handle(fd), windows.SIO_UDP_CONNRESET,
			(*byte)(unsafe.Pointer(&on)), uint32(unsafe.Sizeof(on)), nil, 0, &returned, nil, 0)
	})
}
