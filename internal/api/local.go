package api

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// localConn calls the services in this process as gRPC would, through their guard.
type localConn struct {
	guard   grpc.UnaryServerInterceptor
	methods map[string]localMethod
}

type localMethod struct {
	service any
	handler grpc.MethodHandler
}

func (c *localConn) RegisterService(description *grpc.ServiceDesc, service any) {
	for _, method := range description.Methods {
		c.methods["/"+description.ServiceName+"/"+method.MethodName] = localMethod{service, method.Handler}
	}
}

func (c *localConn) Invoke(ctx context.Context, name string, request, reply any, _ ...grpc.CallOption) error {
	method := c.methods[name]
	answer, err := method.handler(method.service, ctx, func(into any) error { share(into, request); return nil }, c.guard)
	if err == nil {
		share(reply, answer)
	}
	return err
}

func (c *localConn) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.New("no service streams")
}

// share sets a message's fields to another's without copying what they hold, which for a run can be large.
func share(into, from any) {
	to := into.(proto.Message).ProtoReflect() //nolint:forcetypeassert // Generated clients pass messages.
	if message, is := from.(proto.Message); is {
		message.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			to.Set(field, value)
			return true
		})
	}
}
