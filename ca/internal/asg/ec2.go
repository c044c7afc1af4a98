package asg

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/internal/base/fault"
)

// ErrBusy means that a service may well answer the next time.
var ErrBusy = errors.New("it is busy")

// joinTimeout is short, as a host waits for the answer, and the CA may have no route to EC2.
const joinTimeout = 5 * time.Second

// post makes one signed call. EC2's own client would be larger than all the rest of the program.
func (q *Queue) post(ctx context.Context, service, region, endpoint string, form url.Values) (status int, answer []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	credentials, err := q.credentials.Retrieve(ctx)
	if err != nil {
		return 0, nil, fault.WithHint(err, policyHint)
	}
	body := form.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	if err := v4.NewSigner().SignHTTP(ctx, credentials, req, sum, service, region, time.Now()); err != nil {
		return 0, nil, err
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return 0, nil, fault.New("let the CA reach it", "ask %s: %w", endpoint, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests {
		return 0, nil, fault.New("it is tried again by itself", "%s answered %d: %w", endpoint, resp.StatusCode, ErrBusy)
	}
	answer, err = io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	return resp.StatusCode, answer, err
}

// RootAttached returns when an instance got its root volume, or the zero time if EC2 does not show that.
func (q *Queue) RootAttached(ctx context.Context, d awsid.Document) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	form := url.Values{"Action": {"DescribeInstances"}, "Version": {"2016-11-15"}, "InstanceId.1": {d.Instance}}
	status, answer, err := q.post(ctx, "ec2", d.Region, cmp.Or(q.EC2Endpoint, awsid.Endpoint("ec2", d.Region)), form)
	if err != nil {
		return time.Time{}, err
	}
	if status != http.StatusOK {
		return time.Time{}, fault.New(policyHint, "EC2 answered %d about %s: %.300q", status, d.Instance, answer)
	}
	var found struct {
		Owner   string `xml:"reservationSet>item>ownerId"`
		Root    string `xml:"reservationSet>item>instancesSet>item>rootDeviceName"`
		Volumes []struct {
			Device   string    `xml:"deviceName"`
			Attached time.Time `xml:"ebs>attachTime"`
		} `xml:"reservationSet>item>instancesSet>item>blockDeviceMapping>item"`
	}
	if err := xml.Unmarshal(answer, &found); err != nil {
		return time.Time{}, fault.New("check the queue's `ec2-endpoint`", "read EC2's answer about %s: %w", d.Instance, err)
	}
	for _, volume := range found.Volumes {
		if volume.Device == found.Root && found.Owner == d.Account {
			return volume.Attached, nil
		}
	}
	return time.Time{}, nil
}
