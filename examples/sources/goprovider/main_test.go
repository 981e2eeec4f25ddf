package main

import "fmt"

func Example() {
	fmt.Println(discover("provider=range first=10.0.0.11 count=2 port=9301"))
	fmt.Println(discover("provider=range first=10.0.0.11 cuont=2"))
	// Output:
	// 10.0.0.11:9301
	// 10.0.0.12:9301
	// <nil>
	// provider=range: unknown key "cuont"; did you mean "count"?
}
