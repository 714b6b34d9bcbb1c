// A map of records that are read and replaced, so that the collector marks the whole heap several times.
package main

import (
	"fmt"
	"log"
	"math/rand"
	"os"
	"strconv"
)

type account struct {
	name    string
	history []uint64
}

func newAccount(random *rand.Rand) *account {
	history := make([]uint64, 64+random.Intn(128))
	for i := 0; i < len(history); i += 8 {
		history[i] = random.Uint64()
	}
	return &account{strconv.Itoa(random.Int()), history}
}

func main() {
	count, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	random := rand.New(rand.NewSource(1))
	accounts := map[int]*account{}
	for id := 0; id < count; id++ {
		accounts[id] = newAccount(random)
	}
	var checksum uint64
	for step := 0; step < 3*count; step++ {
		uniform := random.Float64()
		id := int(float64(count) * uniform * uniform * uniform)
		old, fresh := accounts[id], newAccount(random)
		checksum = checksum*31 + old.history[0] + fresh.history[8] + uint64(len(old.name))
		if step%2 == 0 {
			accounts[id] = fresh
		}
	}
	fmt.Println(len(accounts), "accounts, checksum", checksum)
}
