package message

import (
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// FuzzMessages plays a peer with a valid key, who signs and seals anything.
func FuzzMessages(f *testing.F) {
	key, fleet := testca.Key(f), seal.NewSecret().Box()
	manifest := record.Manifest{Fleet: "a", Bridges: []record.Bridge{{ID: "m", Key: public(key)}}}
	x, _, err := SealRequest(RequestHead{}, nil, fleet.Public(), key)
	check(f, err)
	const job, request, reply, facts, body, unsealed = 0, 1, 2, 3, 4, 5
	f.Add(uint8(job), pack.Encode(JobHead{Fleet: "a", Bridge: "m", Issued: time.Unix(1_900_000_000, 1), Body: Extent{Size: 30}}))
	f.Add(uint8(request), pack.Encode(RequestHead{Kind: KindSalt, Body: Extent{Size: 30}}))
	f.Add(uint8(reply), pack.Encode(Reply{Status: Stale, Floor: 3, Size: 30}))
	f.Add(uint8(facts), pack.Encode(Facts{Minion: web, Topic: Mine, Load: []byte{0x80}}))
	f.Add(uint8(body), []byte{stored, 'a'})
	f.Add(uint8(body), []byte{deflated, 0x4b, 0x4c, 0x84, 0x03, 0x00})
	f.Add(uint8(unsealed), pack.Encode(Step{Op: Send, Index: 1, Head: []byte("h"), Data: []byte("d")}))
	f.Add(uint8(unsealed), pack.Encode(Progress{State: Data, Data: []byte("d")}))
	f.Add(uint8(unsealed), pack.Encode([]Receipt{{"1", Returned, new(int64)}}))
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		signed := func(label seal.Label) signedHead {
			sig, err := seal.Sign(key, label, data)
			check(t, err)
			return signedHead{data, sig}
		}
		sane := func(size int) bool { return size > 0 && size <= maxSealed }
		switch kind % (unsealed + 1) {
		case job:
			head, err := VerifyJob(wire.Job{Head: data, Sig: signed(jobLabel).Sig}, manifest)
			if err == nil && (head.Fleet != "a" || head.Bridge != "m" || !sane(head.Body.Size)) {
				t.Errorf("verified %+v", head)
			}
		case request:
			// The exchange is random, so it is put into a head that has none.
			if head, err := pack.Decode[RequestHead](data); err == nil && head.Exchange == (ExchangeID{}) {
				head.Exchange = x.ID
				data = pack.Encode(head)
			}
			_, head, err := OpenRequest(x.ID, x.request.Seal(requestLabel, pack.Encode(signed(requestLabel))), fleet, public(key))
			if err == nil && (head.Exchange != x.ID || !sane(head.Body.Size)) {
				t.Errorf("opened %+v", head)
			}
		case reply:
			r, err := x.OpenReply(x.reply.Seal(replyLabel, data))
			if err == nil && (r.Body != nil || !sane(r.Size)) {
				t.Errorf("opened %+v", r)
			}
		case facts:
			got, err := SignedFacts(pack.Encode(signed(factsLabel))).Verify(web, public(key))
			if err == nil && got.Minion != web {
				t.Errorf("verified %+v", got)
			}
		case body:
			if plain, _ := OpenBody(x.request, "a", x.request.Seal("a", data)); len(plain) > MaxSize {
				t.Errorf("opened %d bytes", len(plain))
			}
		case unsealed:
			_, _ = pack.Decode[Progress](data)
			_, _ = pack.Decode[[]Receipt](data)
			if step, err := pack.Decode[Step](data); err == nil && len(Piece(step.Data, step.Index)) > PieceSize {
				t.Errorf("piece %d is too large", step.Index)
			}
			if _, err := SignedFacts(data).Verify(web, public(key)); err == nil {
				t.Error("unsigned facts verified")
			}
		}
	})
}
